"""The URLs and licence terms of public data. This module imports no third-party library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from masksdm.common import MaskSDMError, format_name_list

GEODATA_HOST, ISRIC_HOST = "https://geodata.ucdavis.edu", "https://files.isric.org"
WORLDCLIM_TERMS = (
    "WorldClim (Fick and Hijmans, 2017): for non-commercial use, and not to be redistributed."
)
WORLDCLIM_RESOLUTIONS = "10m", "5m", "2.5m", "30s"


@dataclass(frozen=True, kw_only=True)
class DownloadSource:
    """A published set of raster files.

    Attributes:
        terms: The attribution and the licence.
        path: The template of a file's path on `host`, with fields for `variable` and the options.
        options: Each option's allowed values, with the default first. An option without allowed
            values is required, and accepts any name.
        is_scenario: Whether the files are projections of a future climate.
    """

    terms: str
    host: str
    path: str
    variables: Sequence[str] = ("",)
    options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_scenario: bool = False

    def get_file_paths(
        self, options: Mapping[str, str | None], variables: Sequence[str]
    ) -> list[str]:
        """Return the path on `host` of each of `variables`, or of all variables if it is empty.

        Raises:
            MaskSDMError: If the source does not support an option, its value or a variable.
        """
        if unknown_options := [
            key for key, value in options.items() if value and key not in self.options
        ]:
            raise MaskSDMError(f"This source takes no --{unknown_options[0]}. Omit the option.")
        fields = {
            key: _resolve_option(key, options[key], choices)
            for key, choices in self.options.items()
        }
        names = [_resolve_option("variables", name, self.variables) for name in variables]
        fields["metres"] = fields.get("resolution", "").replace("km", "000")
        paths = [self.path.format(variable=name, **fields) for name in names or self.variables]
        # The file of depth to bedrock has no depth level in its name.
        return [path.replace(f"BDTICM_M_{fields.get('depth')}", "BDTICM_M") for path in paths]


def _resolve_option(option: str, value: str | None, choices: Sequence[str]) -> str:
    """Return the publisher's spelling of `value`, or the default if `value` is not set."""
    if not choices:
        if not (value and value.replace("-", "").isalnum()):
            raise MaskSDMError(f"This source needs --{option}, such as ACCESS-CM2.")
        return value
    for choice in choices:
        if not value or value.lower() == choice.lower():
            return choice
    raise MaskSDMError(
        f"This source does not support --{option} '{value}'. "
        f"Choose: {format_name_list(filter(None, choices))}."
    )


SOURCES = {
    "worldclim": DownloadSource(
        terms=WORLDCLIM_TERMS,
        host=GEODATA_HOST,
        path="climate/worldclim/2_1/base/wc2.1_{resolution}_{variable}.zip",
        variables=("bio", "elev"),
        options={"resolution": WORLDCLIM_RESOLUTIONS},
    ),
    "soilgrids": DownloadSource(
        terms="SoilGrids 2.0, by ISRIC (Poggio et al., 2021): CC BY 4.0.",
        host=ISRIC_HOST,
        path="soilgrids/latest/data_aggregated/{metres}m/{variable}/{variable}_{depth}cm_mean_{metres}.tif",
        variables=("bdod", "cec", "clay", "nitrogen", "phh2o", "sand", "silt", "soc"),
        options={
            "resolution": ("5km", "1km"),
            "depth": ("0-5", "5-15", "15-30", "30-60", "60-100", "100-200"),
        },
    ),
    "soilgrids2017": DownloadSource(
        terms="SoilGrids 2017, by ISRIC (Hengl et al., 2017): the Open Database License.",
        host=ISRIC_HOST,
        path="soilgrids/former/2017-03-10/aggregated/{resolution}/{variable}_M_{depth}_{resolution}_ll.tif",
        variables=("BDTICM", "BLDFIE", "CECSOL", "CLYPPT", "ORCDRC", "PHIHOX", "SLTPPT", "SNDPPT"),
        options={
            "resolution": ("10km", "5km", "1km"),
            "depth": [f"sl{level}" for level in range(1, 8)],
        },
    ),
    "footprint": DownloadSource(
        terms="The 2009 Human Footprint (Venter et al., 2016), from NASA's SEDAC: cite both, and "
        "see SEDAC's terms of use.",
        host=GEODATA_HOST,
        path="geodata/footprint/wildareas-v3-2009-human-footprint_geo.tif",
    ),
    "cmip6": DownloadSource(
        terms=f"{WORLDCLIM_TERMS} CMIP6's terms of use apply too.",
        host=GEODATA_HOST,
        path="cmip6/{resolution}/{gcm}/ssp{ssp}/wc2.1_{resolution}_bioc_{gcm}_ssp{ssp}_{period}.tif",
        options={
            "resolution": WORLDCLIM_RESOLUTIONS,
            "gcm": (),
            "ssp": ("245", "126", "370", "585"),
            "period": ("2041-2060", "2021-2040", "2061-2080", "2081-2100"),
        },
        is_scenario=True,
    ),
}

# Instructions for the sources that have no direct download URL.
MANUAL_SOURCES = {
    "footprint-components": "Get the nine layers at https://doi.org/10.5061/dryad.052q5. Unpack "
    "them, and pass the layers that you need to `masksdm align`.",
    "splotopen": "Get it at https://doi.org/10.25829/idiv.3474-bb7k72 (CC BY 4.0). Give `masksdm "
    "train` its header as --plots, and its DT file as --occurrences.",
    "gbif": "Search and download at https://www.gbif.org, with a free account. Give `masksdm "
    "train` the zip file as --occurrences. Each record has its own licence.",
    "masksdm-weights": "The authors' repository, zbirobin/MaskSDM-MEE, links to Zenodo record "
    "16902598. Give `masksdm import-checkpoint` its weights and data.",
}
