"""What checkpoints, S3 sync and all three logs cost a `dhmbpo` run on Hopper, on one core.

Counted are the time in the `checkpoint` and `log` phases, and the processor time of the upload
thread and of W&B's helper processes. The first 5,000 steps, which compile, are left out.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
from peers import use_cores

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from s3_server import s3_server


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        s3_server(Path(scratch, "s3")) as (bucket, access),
    ):
        os.environ.update(access, WANDB_ERROR_REPORTING="false")
        use_cores(1)
        import pipelines

        def beside() -> float:
            """Processor seconds so far, other than the training thread's."""
            helpers = [p for p in psutil.Process().children(recursive=True) if "wandb" in p.name()]
            own = time.process_time() - time.thread_time()
            return own + sum(sum(helper.cpu_times()[:2]) for helper in helpers)

        flags = {"wandb": "offline", "tensorboard": True, "sync": f"{bucket}/run", "threads": 1}
        marks = {}
        with pipelines.build("dhmbpo", "Hopper-v5", out=Path(scratch, "run"), **flags) as run:
            for report in run:
                phases = report.metrics["time/checkpoint"] + report.metrics.get("time/log", 0)
                marks[report.env_steps] = report.wall_s, phases, beside()
                if report.env_steps == 10_000:
                    break
    wall, phases, others = (
        end - start for start, end in zip(marks[5000], marks[10_000], strict=True)
    )
    print(f"of {wall:.1f} s: {phases:.2f} s in phases and {others:.2f} s beside them")
    print(f"share: {(phases + others) / wall:.2%}")


if __name__ == "__main__":
    main()
