"""A server's job queue: the jobs' state transitions, and the threads that run them."""

import logging
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import SimpleQueue

from masksdm.app.config import Limits
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.jobs.executors import TileExecutor
from masksdm.app.jobs.repository import Job, JobRepository, JobStatus
from masksdm.app.jobs.retention import JOB_ID_LENGTH, JobRetention
from masksdm.app.jobs.runner import run_resumable_map
from masksdm.app.jobs.specification import JobSpecification
from masksdm.app.prediction.maps import MapPlan
from masksdm.common import (
    BusyError,
    MaskSDMError,
    NotFoundError,
    RetryableError,
    StorageError,
)
from masksdm.rasters.writers.formats import MapFormat

# Several jobs run at once, so that a large map does not delay all the smaller ones.
WORKER_COUNT = 3
# While a job runs, its map is on disk as tiles, as a temporary file with overviews, and as the
# result. Together they take up to this multiple of the map's uncompressed size.
DISK_USAGE_FACTOR, DISK_OVERHEAD_BYTES = 5, 2**16
RETRY_DELAY_SECONDS, CLEANUP_INTERVAL_SECONDS, STOP_TIMEOUT_SECONDS = 5, 60, 3

logger = logging.getLogger("masksdm.jobs")


class _JobInterruptedError(Exception):
    """The job was dismissed, or the server is stopping."""


@dataclass
class JobProgress:
    """A job's completed fraction, and its remaining time once its rate is known."""

    fraction: float = 0
    seconds_left: float | None = None
    _first_sample: tuple[float, float] | None = None

    def update_fraction(self, fraction: float) -> None:
        """Set `fraction`, and extrapolate `seconds_left` from the rate since the first call."""
        self.fraction, now = fraction, time.monotonic()
        start_time, start_fraction = self._first_sample = self._first_sample or (now, fraction)
        if fraction > start_fraction:
            self.seconds_left = (1 - fraction) * (now - start_time) / (fraction - start_fraction)


@dataclass
class _ActiveJob:
    """A job whose state in memory is newer than its state in the repository.

    Attributes:
        is_suspended: Whether it failed because its model or stack is not loaded. It stays
            unfinished in the repository, so it resumes when the server next starts.
    """

    job: Job
    progress: JobProgress = field(default_factory=JobProgress)
    is_suspended: bool = False


class JobManager:
    """Accepts, runs, dismisses and expires jobs. All methods are thread-safe.

    Args:
        directory: Holds the job database, the tiles and the results. Its unfinished jobs resume.
        registry: The models and stacks that the jobs name.
        executor: Computes the tiles.
        limits: The limits on the queue, and the retention period.
    """

    def __init__(
        self, directory: Path, registry: ResourceRegistry, executor: TileExecutor, limits: Limits
    ) -> None:
        directory.mkdir(0o700, exist_ok=True)
        self._registry, self._executor, self._limits = registry, executor, limits
        self._repository = JobRepository(directory / "jobs.sqlite")
        self._retention = JobRetention(directory)
        self._retention_seconds = limits.keep_days * 24 * 3600
        self._lock, self._stop_event = threading.RLock(), threading.Event()
        self._queue: SimpleQueue[_ActiveJob | None] = SimpleQueue()
        # Unfinished jobs, and ended ones whose final state could not be saved on a full disk.
        self._active_jobs: dict[str, _ActiveJob] = {}
        for job in self._repository.list_unfinished_jobs():
            self._enqueue_job(job)
        self._retention.delete_orphaned_files(self._repository)
        self._threads = [
            threading.Thread(target=target, name="masksdm-job", daemon=True)
            for target in [self._run_cleanup_loop, *[self._run_worker_loop] * WORKER_COUNT]
        ]

    def start(self) -> None:
        """Start running and expiring jobs."""
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Interrupt the running jobs. Unfinished jobs resume when the server next starts."""
        self._stop_event.set()
        for _ in range(WORKER_COUNT):
            self._queue.put(None)
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def check_limits(self, map_plan: MapPlan) -> None:
        """Check that `map_plan` could be submitted now. Its product need not be prepared.

        Raises:
            TooLargeError: If the map alone exceeds a limit.
            BusyError: If it exceeds a limit together with the existing jobs.
        """
        limits, required_bytes = self._limits, _estimate_disk_usage(map_plan)
        remedy = "Request a smaller bbox or fewer species."
        limits.check("max_results_gb", required_bytes / 1e9, remedy)
        limits.check("max_queued_work", map_plan.estimated_cost, remedy)
        with self._lock:
            jobs = [active.job for active in self._active_jobs.values() if not active.job.ended_at]
        total_cost = sum(job.estimated_cost for job in jobs) + map_plan.estimated_cost
        if len(jobs) >= limits.max_jobs or total_cost > limits.max_queued_work:
            raise BusyError(f"The queue is full, with {len(jobs):,} jobs. Try again later.")
        if self.get_reserved_bytes() + required_bytes > 1e9 * limits.max_results_gb:
            raise BusyError(
                f"Jobs fill the limit of {limits.max_results_gb:g} GB (--max-results-gb). Delete "
                "jobs that you have downloaded, or try again later."
            )

    def submit_job(
        self, map_plan: MapPlan, file_format: MapFormat, response_metadata: object
    ) -> str:
        """Queue a job and return its id once it is on disk, or raise as `check_limits` does."""
        specification_json = JobSpecification.from_map_plan(map_plan).model_dump_json()
        job = Job(
            id=secrets.token_hex(JOB_ID_LENGTH // 2),
            file_format=file_format,
            estimated_cost=map_plan.estimated_cost,
            reserved_bytes=_estimate_disk_usage(map_plan),
            created_at=time.time(),
            response_metadata=response_metadata,
        )
        with self._lock:
            self.check_limits(map_plan)
            self._repository.add_job(job, specification_json)
            logger.info("Job %s is accepted.", job.id)
            self._enqueue_job(job)
        return job.id

    def get_job(self, job_id: str) -> tuple[Job, JobProgress]:
        """Return a copy of the job and its progress, or raise `NotFoundError`."""
        with self._lock:
            active = self._active_jobs.get(job_id)
            job = replace(active.job) if active else self._repository.find_job(job_id)
        if job is None or self._is_expired(job):
            raise NotFoundError(
                f"There is no job '{job_id[:80]}'. A job is retained for "
                f"{self._limits.keep_days:g} days after it ends. Submit it again."
            )
        return job, active.progress if active else JobProgress()

    def dismiss_job(self, job_id: str) -> None:
        """Cancel a job or, if it has ended, delete its result."""
        with self._lock:
            job, _ = self.get_job(job_id)
            active = self._active_jobs.setdefault(job_id, _ActiveJob(job))
            active.is_suspended = False
            self._end_job(active.job, "dismissed")
        self._retention.delete_files(job)

    def get_result_path(self, job: Job) -> Path:
        """Return the path of the job's map, which exists once the job is successful."""
        return self._retention.get_result_path(job)

    def get_expiry_time(self, job: Job) -> float | None:
        """Return the Unix time at which `job` is deleted, or None if it has not ended."""
        return job.ended_at and job.ended_at + self._retention_seconds

    def count_jobs(self, status: JobStatus) -> int:
        """Return the number of jobs whose `status` is "accepted", or "running"."""
        with self._lock:
            return sum(active.job.status == status for active in self._active_jobs.values())

    def get_reserved_bytes(self) -> int:
        """Return the disk space that results use and that unfinished jobs may need."""
        with self._lock:
            return self._repository.sum_reserved_bytes()

    def _is_expired(self, job: Job) -> bool:
        return (self.get_expiry_time(job) or float("inf")) < time.time()

    def _enqueue_job(self, job: Job) -> None:
        self._active_jobs[job.id] = _ActiveJob(job)
        self._queue.put(self._active_jobs[job.id])

    def _run_worker_loop(self) -> None:
        while (active := self._queue.get()) and not self._stop_event.is_set():
            while self._run_attempt(active) and not self._stop_event.wait(RETRY_DELAY_SECONDS):
                pass
            if active.job.ended_at and not active.is_suspended:
                self._retention.delete_tiles(active.job)

    def _run_attempt(self, active: _ActiveJob) -> bool:
        """Run the job once, record any failure, and return whether it should be retried."""
        job = active.job
        try:
            with suppress(_JobInterruptedError):
                self._run_job(active)
        except RetryableError as error:
            with self._lock:
                if not job.ended_at:
                    logger.warning("Job %s will be retried. %s", job.id, error)
                    job.status, job.detail = "accepted", str(error)
                    active.progress = JobProgress(active.progress.fraction)
                return not job.ended_at
        except NotFoundError as error:
            with self._lock:
                if not job.ended_at:
                    job.status, job.ended_at, active.is_suspended = "failed", time.time(), True
                    job.detail = f"{error} The job resumes if the server is restarted with it."
        except Exception as error:
            if not (is_expected := isinstance(error, MaskSDMError)):
                logger.exception("Job %s failed.", job.id)
            # The tiles are deleted first, because saving the failure needs disk space too.
            self._retention.delete_tiles(job)
            with self._lock:
                if not job.ended_at:
                    detail = str(error) if is_expected else "The server's log has the cause."
                    self._end_job(job, "failed", detail)
        return False

    def _run_job(self, active: _ActiveJob) -> None:
        job = active.job

        def update_progress(fraction: float, wait_reason: str | None) -> None:
            with self._lock:
                self._check_interrupted(job)
                job.detail = wait_reason
                # Time spent waiting must not count towards the job's rate.
                active.progress = JobProgress() if wait_reason else active.progress
                active.progress.update_fraction(fraction)

        with self._lock:
            self._check_interrupted(job)
            job.status, job.detail = "running", None
            specification_json = self._repository.get_specification_json(job.id)
        specification = JobSpecification.model_validate_json(specification_json)
        map_plan = specification.create_map_plan(
            lambda reference: self._registry.get_model(reference.name),
            lambda reference: self._registry.get_stack(reference.name),
        )
        tile_directory = self._retention.get_tile_directory(job) / specification.compute_identity()
        temporary_path, valid_cell_count = run_resumable_map(
            map_plan, tile_directory, job.file_format, self._executor, update_progress
        )
        with self._lock:
            if not job.ended_at:
                temporary_path.replace(self.get_result_path(job))
                job.valid_cell_count = valid_cell_count
                self._end_job(job, "successful", *map_plan.plan.out_of_bounds_warnings)

    def _check_interrupted(self, job: Job) -> None:
        if job.ended_at or self._stop_event.is_set():
            raise _JobInterruptedError

    def _end_job(self, job: Job, status: JobStatus, detail: str | None = None) -> None:
        job.reserved_bytes = (
            self.get_result_path(job).stat().st_size if status == "successful" else 0
        )
        job.status, job.detail, job.ended_at = status, detail, time.time()
        logger.info("Job %s ended as %s. %s", job.id, status, detail or "")
        self._save_ended_job(job)

    def _save_ended_job(self, job: Job) -> None:
        # On a full disk the job stays active, and the cleanup loop saves it later.
        with suppress(StorageError):
            self._repository.save_ended_job(job)
            del self._active_jobs[job.id]

    def _run_cleanup_loop(self) -> None:
        interval_seconds = min(max(self._retention_seconds, 0.1), CLEANUP_INTERVAL_SECONDS)
        while not self._stop_event.wait(interval_seconds):
            with self._lock:
                for active in [*self._active_jobs.values()]:
                    if self._is_expired(active.job) if active.is_suspended else active.job.ended_at:
                        self._save_ended_job(active.job)
                jobs = self._repository.list_jobs_ended_before(
                    time.time() - self._retention_seconds
                )
            for job in jobs:
                self._retention.delete_files(job)
                with self._lock, suppress(StorageError):
                    self._repository.delete_job(job.id)


def _estimate_disk_usage(map_plan: MapPlan) -> int:
    bytes_per_value = 1 if map_plan.plan.bands.is_bytes else 4
    return DISK_USAGE_FACTOR * map_plan.value_count * bytes_per_value + DISK_OVERHEAD_BYTES
