"""Resolution of the model and stack names in a request."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from masksdm.app.inference.cache import Cache
from masksdm.common import MaskSDMError, NotFoundError, suggest_names
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack

Resource = TypeVar("Resource", Model, Stack)


class ResourceRegistry:
    """Loaded models and stacks, by directory name. The first of each is the default.

    A name never reaches the file system, so it may come from an untrusted client.
    """

    def __init__(
        self, models: Iterable[Model], stacks: Iterable[Stack] = (), cache: Cache | None = None
    ) -> None:
        self.models, self.stacks = _index_by_name(models), _index_by_name(stacks)
        self.cache = cache

    def get_model(self, name: str | None = None) -> Model:
        """Return the model called `name`, or the default one."""
        return _look_up(self.models, "model", next(iter(self.models)) if name is None else name)

    def get_stack(self, name: str) -> Stack:
        """Return the stack called `name`."""
        return _look_up(self.stacks, "stack", name)

    def get_optional_stack(self, name: str | None = None) -> Stack | None:
        """Return the stack called `name`, or else the default one, or None if none is loaded."""
        return next(iter(self.stacks.values()), None) if name is None else self.get_stack(name)


class PathRegistry(ResourceRegistry):
    """The registry of a local user, whose requests name stacks by their paths."""

    def get_stack(self, name: str) -> Stack:
        """Open the stack at the path `name`. Its files close when the last reference is dropped."""
        return Stack(Path(name))


def _index_by_name(resources: Iterable[Resource]) -> dict[str, Resource]:
    by_name: dict[str, Resource] = {}
    for resource in resources:
        if by_name.setdefault(resource.name, resource) is not resource:
            raise MaskSDMError(f"Two directories are called '{resource.name}'. Rename one of them.")
    return by_name


def _look_up(resources: Mapping[str, Resource], kind: str, name: str) -> Resource:
    if name not in resources:
        raise NotFoundError(
            f"No {kind} called '{name}' is loaded. "
            f"The nearest are: {suggest_names(name, resources)}."
        )
    return resources[name]
