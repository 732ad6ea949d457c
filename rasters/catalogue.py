"""The catalogue of public variables, and their recognition from file and band names."""

import re
from dataclasses import dataclass, replace

from masksdm.common import Variable, normalize_variable_name


@dataclass(frozen=True, kw_only=True)
class CatalogueEntry(Variable):
    """A public variable with known units.

    Attributes:
        title: A descriptive name for messages and listings.
        low: The lowest plausible value.
        high: The highest plausible value.
        small_value_threshold: A layer whose maximum is at most this is probably in larger units.
        resampling: The resampling method, if the default would be wrong.
    """

    title: str
    low: float
    high: float
    small_value_threshold: float | None = None
    resampling: str | None = None

    @property
    def range_description(self) -> str:
        """The expected units and range, as a clause for a message."""
        return f"{self.title} is expected in {self.units} ({self.low:g} to {self.high:g})"


CELSIUS, MM = "degrees C", "mm"

# Each variable's title, units and plausible range. The ranges allow for future climates.
_VARIABLES_BY_GROUP: dict[str, dict[str, tuple[str, str, float, float]]] = {
    "worldclim": {
        "bio_1": ("annual mean temperature", CELSIUS, -60, 45),
        "bio_2": ("mean diurnal range", CELSIUS, -1, 30),
        "bio_3": ("isothermality", "%", -10, 101),
        "bio_4": ("temperature seasonality", "degrees C x 100", 0, 2800),
        "bio_5": ("maximum temperature of the warmest month", CELSIUS, -40, 65),
        "bio_6": ("minimum temperature of the coldest month", CELSIUS, -80, 40),
        "bio_7": ("annual temperature range", CELSIUS, 0, 85),
        "bio_8": ("mean temperature of the wettest quarter", CELSIUS, -75, 55),
        "bio_9": ("mean temperature of the driest quarter", CELSIUS, -75, 55),
        "bio_10": ("mean temperature of the warmest quarter", CELSIUS, -50, 55),
        "bio_11": ("mean temperature of the coldest quarter", CELSIUS, -75, 45),
        "bio_12": ("annual precipitation", MM, 0, 20000),
        "bio_13": ("precipitation of the wettest month", MM, 0, 6000),
        "bio_14": ("precipitation of the driest month", MM, 0, 1200),
        "bio_15": ("precipitation seasonality", "%", 0, 350),
        "bio_16": ("precipitation of the wettest quarter", MM, 0, 12000),
        "bio_17": ("precipitation of the driest quarter", MM, 0, 4000),
        "bio_18": ("precipitation of the warmest quarter", MM, 0, 12000),
        "bio_19": ("precipitation of the coldest quarter", MM, 0, 12000),
    },
    "soilgrids": {
        # SoilGrids 2017
        "bdticm": ("depth to bedrock", "cm", 0, 400_000),
        "bldfie": ("bulk density", "kg/m3", 20, 3000),
        "cecsol": ("cation exchange capacity", "cmol/kg", 0, 2500),
        "clyppt": ("clay content", "%", 0, 100),
        "orcdrc": ("organic carbon content", "g/kg", 0, 1000),
        "phihox": ("soil pH", "pH x 10", 20, 120),
        "sltppt": ("silt content", "%", 0, 100),
        "sndppt": ("sand content", "%", 0, 100),
        # SoilGrids 2.0
        "bdod": ("bulk density", "cg/cm3", 0, 300),
        "cec": ("cation exchange capacity", "mmol/kg", 0, 5000),
        "cfvo": ("coarse fragments", "cm3/dm3", 0, 1000),
        "clay": ("clay content", "g/kg", 0, 1000),
        "nitrogen": ("total nitrogen", "cg/kg", 0, 10_000),
        "ocd": ("organic carbon density", "hg/m3", 0, 5000),
        "ocs": ("organic carbon stock", "t/ha", 0, 1000),
        "phh2o": ("soil pH", "pH x 10", 20, 120),
        "sand": ("sand content", "g/kg", 0, 1000),
        "silt": ("silt content", "g/kg", 0, 1000),
        "soc": ("organic carbon content", "dg/kg", 0, 10_000),
    },
    "human_footprint": {
        "hfp2009": ("the human footprint", "score", 0, 50),
        "built2009": ("pressure from built land", "score", 0, 10),
        "croplands2005": ("pressure from cropland", "score", 0, 10),
        "lights2009": ("pressure from night lights", "score", 0, 10),
        "navwater2009": ("pressure from navigable water", "score", 0, 10),
        "pasture2009": ("pressure from pasture", "score", 0, 10),
        "popdensity2010": ("pressure from population density", "score", 0, 10),
        "railways": ("pressure from railways", "score", 0, 10),
        "roads": ("pressure from roads", "score", 0, 10),
    },
    "topography": {
        "elevation": ("elevation", "m", -500, 9000),
        "slope": ("slope", "degrees", 0, 90),
        "aspect": ("aspect", "degrees", 0, 360),
    },
    "location": {
        "longitude": ("longitude", "degrees", -180, 180),
        "latitude": ("latitude", "degrees", -90, 90),
    },
}

# The ranges above do not detect copies of SoilGrids 2.0 in conventional units (%, g/cm3).
_SMALL_VALUE_THRESHOLDS = {
    "bio_3": 10,
    "bdod": 3,
    "clay": 100,
    "sand": 100,
    "silt": 100,
    "nitrogen": 30,
}

CATALOGUE = {
    name: CatalogueEntry(
        name=name,
        group=group,
        title=title,
        units=units,
        low=low,
        high=high,
        small_value_threshold=_SMALL_VALUE_THRESHOLDS.get(name),
        # Angles cannot be averaged: the mean of 359 and 1 degrees is not 180.
        resampling="nearest" if name == "aspect" else None,
    )
    for group, variables in _VARIABLES_BY_GROUP.items()
    for name, (title, units, low, high) in variables.items()
}

_ALIASES = {
    "elev": "elevation",
    "wildareas_v3_2009_human_footprint": "hfp2009",
}
_SOILGRIDS_2017_DEPTHS_CM = (0, 5, 15, 30, 60, 100, 200)

_PUBLISHER_PREFIX = re.compile(r"^(wc2_1_(10m|5m|2_5m|30s)_|chelsa_)")
# WorldClim 2.0 and CHELSA 1.2 put the number last: CHELSA_bio10_01 is bio_1.
_BIOCLIMATIC_NAME = re.compile(
    r"^(?:wc2_0_bio_(?:10m|5m|2_5m|30s)_|bio10_(?=\d\d?(?:_|$))|(?:bio|bclim|bioclim)_?)0?(?P<number>\d+)"
)
_TRANSFORMS = r"anom|anomaly|delta|diff|ln|log\d*|log1p|sqrt|scaled|(normal|standard)i[sz]ed|zscore"
# These suffixes denote a different quantity: bio_1_trend is not bio_1.
_DERIVED_SUFFIX = re.compile(
    rf"_({_TRANSFORMS}|change|class|cv|density|dist|distance|error|max|min|norm|pct"
    r"|percent|q0_05|q0_95|range|ratio|sd|std|stdev|stock|trend|uncertainty|z)(_|$)"
)
_NAME_WITH_OTHER_UNITS = re.compile(r"^bio_\d+_(cm|m|in|inch|inches|f|fahrenheit|k|kelvin)$")
# These names also occur in unrelated files, such as roads_km or slope_rad. They match only with a
# publisher's prefix, a soil depth, or suffixes that do not change the quantity.
_GENERIC_NAMES = {
    *("elevation", "slope", "aspect", "roads", "railways"),
    *("cec", "clay", "nitrogen", "sand", "silt", "soc"),
}
_NEUTRAL_SUFFIXES = re.compile(
    r"(_(wgs_?84|epsg_?\d+|\d+(k?m|s)?|geo|ll|mean|(crop|clip|mask|resampl|align|reproject)p?e?d?))*"
)


def recognise_variable(label: str) -> CatalogueEntry | None:
    """Return the entry that the file or band name `label` denotes, with any soil depth in it."""
    key, prefix_count = _PUBLISHER_PREFIX.subn("", normalize_variable_name(label))
    key, depth = _BIOCLIMATIC_NAME.sub(r"bio_\g<number>", key), _parse_depth(key)
    if _NAME_WITH_OTHER_UNITS.match(key) or _DERIVED_SUFFIX.search(key):
        return None
    for name in (*_ALIASES, *CATALOGUE):
        if key == name or key.startswith(f"{name}_"):
            entry = CATALOGUE[_ALIASES.get(name, name)]
            is_specific = prefix_count or depth or entry.name not in _GENERIC_NAMES
            if is_specific or _NEUTRAL_SUFFIXES.fullmatch(key.removeprefix(name)):
                return replace(entry, depth=depth) if entry.group == "soilgrids" else entry
    return None


def is_transformed(label: str) -> bool:
    """Return whether the name `label` mentions a transformation, such as `log` or `anomaly`."""
    return bool(re.search(rf"(^|_)({_TRANSFORMS})(_|$)", normalize_variable_name(label)))


def get_soilgrids_edition(name: str) -> str | None:
    """Return "2017" or "2.0" for a SoilGrids variable, and None for any other `name`."""
    names = list(_VARIABLES_BY_GROUP["soilgrids"])
    return ("2017" if names.index(name) < names.index("bdod") else "2.0") if name in names else None


def _parse_depth(key: str) -> str | None:
    if interval := re.search(r"_(\d+)_(\d+)cm(_|$)", key):
        return f"{interval[1]}-{interval[2]} cm"
    if level := re.search(r"_sl([1-7])(_|$)", key):
        return f"{_SOILGRIDS_2017_DEPTHS_CM[int(level[1]) - 1]} cm"
    return None


def _are_same_units(first: str | None, second: str | None) -> bool:
    """Compare units, ignoring case and white space. Unstated units equal only each other."""
    return "".join((first or "").casefold().split()) == "".join((second or "").casefold().split())


def describe_difference(first: Variable, second: Variable) -> tuple[str, str] | None:
    """Return a phrase for each variable if they differ in type, units or depth, and else None."""
    first_type, second_type = (
        "classes" if variable.categorical else "vectors" if variable.size > 1 else "numbers"
        for variable in (first, second)
    )
    if first_type != second_type:
        return first_type, second_type
    if not _are_same_units(first.units, second.units):
        return first.units or "unstated units", second.units or "unstated units"
    if first.depth and second.depth and not _are_same_units(first.depth, second.depth):
        return f"the depth {first.depth}", second.depth
    return None


def find_catalogue_entry(variable: Variable) -> CatalogueEntry | None:
    """Return the catalogue entry that has both the name and the units of `variable`, if any."""
    entry = CATALOGUE.get(variable.name)
    return entry if entry and _are_same_units(entry.units, variable.units) else None
