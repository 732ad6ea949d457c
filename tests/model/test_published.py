import pytest
import torch

from masksdm.common import MaskSDMError
from masksdm.model.published import read_network, read_satclip

pytestmark = pytest.mark.parametrize("read_checkpoint", [read_network, read_satclip])


class FileCreatingPayload:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_code_in_a_checkpoint_is_never_run(tmp_path, read_checkpoint):
    torch.save({"mask_token": FileCreatingPayload(tmp_path / "marker")}, tmp_path / "weights.pt")
    with pytest.raises(MaskSDMError, match="never run"):
        read_checkpoint(tmp_path / "weights.pt")
    assert not (tmp_path / "marker").exists()


def test_a_checkpoint_in_another_layout_is_rejected(tmp_path, read_checkpoint):
    torch.save({"weight": torch.ones(2)}, tmp_path / "weights.pt")
    with pytest.raises(MaskSDMError, match="as its authors publish them: it has no key"):
        read_checkpoint(tmp_path / "weights.pt")


def test_a_truncated_checkpoint_is_rejected(tmp_path, read_checkpoint):
    torch.save({"weight": torch.ones(2)}, path := tmp_path / "weights.pt")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(MaskSDMError, match="truncated"):
        read_checkpoint(path)
