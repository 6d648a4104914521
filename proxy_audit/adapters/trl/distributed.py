"""This module keeps the processes of a distributed training in step with the audit's decisions."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from accelerate.utils import broadcast_object_list, gather_object

P = ParamSpec("P")
T = TypeVar("T")


class Processes:
    """This class lets the main process, which alone runs the audit, direct the other processes.

    Every process has to make the same calls of `on_main` and `on_all`, in the same order.
    """

    def __init__(self, accelerator: Any) -> None:
        self.is_main: bool = accelerator.is_main_process
        self._jobs: list[Callable[..., Any]] = []

    def on_main(self, work: Callable[[], T]) -> T:
        """Call `work` in the main process only, and return its result in every process.

        If `work` raises, every process raises.
        """
        if self.is_main:
            try:
                result = work()
            except Exception as error:  # The others must be told, or they would wait for ever.
                broadcast_object_list([("error", f"{type(error).__name__}: {error}")])
                raise
            broadcast_object_list([("result", result)])
            return result
        while True:
            ((kind, content),) = broadcast_object_list([None])
            if kind == "result":
                return content
            if kind == "error":
                raise RuntimeError(f"The audit ended training in the main process: {content}")
            number, args, kwargs = content
            failure = None
            try:
                self._jobs[number](*args, **kwargs)
            except Exception as error:  # The main process decides whether training can go on.
                failure = f"{type(error).__name__}: {error}"
            gather_object([failure])

    def on_all(self, job: Callable[P, T]) -> Callable[P, T]:
        """Return a function with which the main process can make every process run `job`.

        Call the returned function only from work that `on_main` is running. It returns once every
        process has finished the job, and raises if the job failed in any of them.
        """
        number = len(self._jobs)
        self._jobs.append(job)

        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            broadcast_object_list([("job", (number, args, kwargs))])
            try:
                result = job(*args, **kwargs)
            except Exception:
                gather_object([None])  # The other processes wait here to report how they fared.
                raise
            for process, failure in enumerate(gather_object([None])):
                if failure:
                    raise RuntimeError(f"Process {process} failed: {failure}")
            return result

        return run
