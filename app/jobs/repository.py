"""The SQLite database of a server's jobs."""

import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from masksdm.common import MaskSDMError, RecordFormat, translate_storage_errors
from masksdm.rasters.writers.formats import MapFormat

JobStatus = Literal["accepted", "running", "successful", "failed", "dismissed"]

FORMAT_VERSION = 1
# `orders` holds the `JobSpecification` of each unfinished job.
SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, format TEXT, work INTEGER, n_bytes INTEGER, created REAL,
    status TEXT, ended REAL, detail TEXT, n_valued INTEGER, labels TEXT
);
CREATE TABLE orders (id TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, json TEXT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass
class Job:
    """The state of one job. Times are Unix timestamps.

    Attributes:
        reserved_bytes: The most disk space that the job may need or, once it has ended, its usage.
        response_metadata: Any JSON value, which is stored for the submitter and not interpreted.
        detail: The reason why the job failed or is waiting, or a successful job's warning.
        valid_cell_count: The number of cells in the result that have a value.
    """

    id: str
    file_format: MapFormat
    estimated_cost: int
    reserved_bytes: int
    created_at: float
    response_metadata: Any = None
    status: JobStatus = "accepted"
    ended_at: float | None = None
    detail: str | None = None
    valid_cell_count: int | None = None


JOB_FORMAT = RecordFormat(
    Job,
    id="id",
    format="file_format",
    work="estimated_cost",
    n_bytes="reserved_bytes",
    created="created_at",
    status="status",
    ended="ended_at",
    detail="detail",
    n_valued="valid_cell_count",
    labels="response_metadata",
)


class JobRepository:
    """Stores jobs, for one thread at a time.

    A method that writes returns once the change is on disk, or raises `StorageError`.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            [(version,)] = self._database.execute("PRAGMA user_version")
            self._database.executescript(f"PRAGMA foreign_keys = ON; {'' if version else SCHEMA}")
        except sqlite3.Error as error:
            raise MaskSDMError(
                f"The job database {path} can't be opened: {error}. Choose another --state."
            ) from error
        if version > FORMAT_VERSION:
            raise MaskSDMError(
                f"{path} has job format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade masksdm."
            )
        self._database.row_factory = sqlite3.Row

    def add_job(self, job: Job, specification_json: str) -> None:
        """Store a new job with its specification."""
        with translate_storage_errors(sqlite3.Error), self._database as database:
            database.execute(
                "INSERT INTO jobs VALUES (:id, :format, :work, :n_bytes, :created, :status, "
                ":ended, :detail, :n_valued, :labels)",
                JOB_FORMAT.encode(job) | {"labels": json.dumps(job.response_metadata)},
            )
            database.execute("INSERT INTO orders VALUES (?, ?)", (job.id, specification_json))

    def save_ended_job(self, job: Job) -> None:
        """Store the final state of `job`, and delete its specification."""
        with translate_storage_errors(sqlite3.Error), self._database as database:
            database.execute(
                "UPDATE jobs SET n_bytes = :n_bytes, status = :status, ended = :ended, "
                "detail = :detail, n_valued = :n_valued WHERE id = :id",
                JOB_FORMAT.encode(job),
            )
            database.execute("DELETE FROM orders WHERE id = ?", [job.id])

    def delete_job(self, job_id: str) -> None:
        """Delete a job and its specification."""
        with translate_storage_errors(sqlite3.Error), self._database as database:
            database.execute("DELETE FROM jobs WHERE id = ?", [job_id])

    def find_job(self, job_id: str) -> Job | None:
        """Return the job with `job_id`, or None if there is none."""
        return next(iter(self._select_jobs("id = ?", job_id)), None)

    def list_unfinished_jobs(self) -> list[Job]:
        """Return the jobs that have not ended, oldest first."""
        return self._select_jobs("ended IS NULL")

    def list_jobs_ended_before(self, timestamp: float) -> list[Job]:
        """Return the jobs that ended before the Unix time `timestamp`."""
        return self._select_jobs("ended < ?", timestamp)

    def get_specification_json(self, job_id: str) -> str:
        """Return the specification of an unfinished job."""
        [(text,)] = self._database.execute("SELECT json FROM orders WHERE id = ?", [job_id])
        return str(text)

    def sum_reserved_bytes(self) -> int:
        """Return the sum of `reserved_bytes` over all jobs."""
        return int(self._database.execute("SELECT total(n_bytes) FROM jobs").fetchone()[0])

    def _select_jobs(self, condition: str, *parameters: object) -> list[Job]:
        query = f"SELECT * FROM jobs WHERE {condition} ORDER BY created"
        return [
            JOB_FORMAT.decode({**row, "labels": json.loads(row["labels"])})
            for row in self._database.execute(query, parameters)
        ]
