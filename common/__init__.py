"""Definitions that models, stacks and the application share. Only the standard library is used."""

from masksdm.common.atomic_write import (
    check_file_target,
    check_overwrite,
    create_sibling_directory,
    get_absolute_path,
    sync_file,
    translate_storage_errors,
    write_atomically,
)
from masksdm.common.concurrency import map_with_prefetch
from masksdm.common.errors import (
    BusyError,
    MaskSDMError,
    NotFoundError,
    RetryableError,
    StorageError,
    TooLargeError,
)
from masksdm.common.manifest import ArtifactDirectory, ArtifactFormat, read_artifact_kind
from masksdm.common.names import (
    format_name_list,
    format_table,
    normalize_species_name,
    normalize_variable_name,
    split_names,
    suggest_names,
)
from masksdm.common.records import RecordFormat
from masksdm.common.variables import (
    ALL_VARIABLES,
    COMMON_FILL_VALUES,
    LOCATION,
    MAX_VALUE,
    RESERVED_NAMES,
    SATCLIP,
    VARIABLE_KEYS,
    Variable,
    get_column_indices,
    get_column_ranges,
    group_variables,
    is_ambiguous,
)

__all__ = [
    "ALL_VARIABLES",
    "COMMON_FILL_VALUES",
    "LOCATION",
    "MAX_VALUE",
    "RESERVED_NAMES",
    "SATCLIP",
    "VARIABLE_KEYS",
    "ArtifactDirectory",
    "ArtifactFormat",
    "BusyError",
    "MaskSDMError",
    "NotFoundError",
    "RecordFormat",
    "RetryableError",
    "StorageError",
    "TooLargeError",
    "Variable",
    "check_file_target",
    "check_overwrite",
    "create_sibling_directory",
    "format_name_list",
    "format_table",
    "get_absolute_path",
    "get_column_indices",
    "get_column_ranges",
    "group_variables",
    "is_ambiguous",
    "map_with_prefetch",
    "normalize_species_name",
    "normalize_variable_name",
    "read_artifact_kind",
    "split_names",
    "suggest_names",
    "sync_file",
    "translate_storage_errors",
    "write_atomically",
]
