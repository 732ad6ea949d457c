"""Loading of a SatCLIP location encoder from a file or from Hugging Face."""

import re
from pathlib import Path

from masksdm.common import MaskSDMError
from masksdm.model.nn.satclip import SatCLIP
from masksdm.model.published import read_satclip


def load_satclip(name: str) -> SatCLIP:
    """Load the encoder from `name`, which is a checkpoint's path or a Hugging Face repository."""
    if Path(name).is_file():
        return read_satclip(Path(name))
    if not re.fullmatch(r"[\w-]+/SatCLIP[\w-]*", name, re.IGNORECASE):
        raise MaskSDMError(
            f"--satclip '{name}' is neither a file nor a repository such as "
            "microsoft/SatCLIP-ViT16-L40."
        )

    import huggingface_hub  # It is slow to import, and rarely needed.

    file_name = f"{name.partition('/')[2].lower()}.ckpt"
    try:
        path = huggingface_hub.hf_hub_download(name, file_name)
    except Exception as error:  # The library's errors share no other base class.
        raise MaskSDMError(
            f"{file_name} can't be downloaded from the Hugging Face repository {name} "
            f"({type(error).__name__}). Download it manually, and pass its path as --satclip."
        ) from error
    return read_satclip(Path(path))
