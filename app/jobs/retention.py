"""The location and lifetime of jobs' files."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from masksdm.app.jobs.repository import Job, JobRepository

# In hexadecimal digits.
JOB_ID_LENGTH = 32


@dataclass(frozen=True)
class JobRetention:
    """A job's tiles exist until it ends, and its result until it expires or is dismissed."""

    directory: Path

    def get_result_path(self, job: Job) -> Path:
        """Return the path of the job's map, which exists once the job is successful."""
        return self.directory / f"{job.id}.result"

    def get_tile_directory(self, job: Job) -> Path:
        """Return the directory of the job's intermediate files."""
        return self.directory / f"{job.id}.tiles"

    def delete_tiles(self, job: Job) -> None:
        """Delete the job's intermediate files, if it has any."""
        shutil.rmtree(self.get_tile_directory(job), ignore_errors=True)

    def delete_files(self, job: Job) -> None:
        """Delete the job's result and its intermediate files."""
        self.get_result_path(job).unlink(missing_ok=True)
        self.delete_tiles(job)

    def delete_orphaned_files(self, repository: JobRepository) -> None:
        """Delete the files that remain when a server crashes just as a job ends."""
        for path in self.directory.glob(f"{'?' * JOB_ID_LENGTH}.*"):
            job = repository.find_job(path.stem)
            if path.suffix == ".tiles" and (job is None or job.ended_at):
                shutil.rmtree(path, ignore_errors=True)
            elif path.suffix == ".result" and (job is None or job.status != "successful"):
                path.unlink()
