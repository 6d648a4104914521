"""Run examples/language_model.py, which audits GRPO on a pretrained model that it downloads."""

import runpy
import time

from benchmarks.support.arguments import benchmark
from benchmarks.support.running import in_scratch_folder
from examples import language_model


@benchmark(__doc__)
def main() -> None:
    with in_scratch_folder():
        runpy.run_path(language_model.__file__, run_name="__main__")
    print(f"It took {time.process_time() / 60:.0f} minutes of CPU time.")


if __name__ == "__main__":
    main()
