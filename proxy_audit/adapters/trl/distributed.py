"""The processes of one training. The main one keeps the audit, and the others follow it."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from accelerate.utils import broadcast_object_list

P = ParamSpec("P")
T = TypeVar("T")


class Processes:
    """Every process has to call these methods, in the same order."""

    def __init__(self, accelerator: Any) -> None:
        self.is_main: bool = accelerator.is_main_process
        self._jobs: list[Callable[..., Any]] = []

    def on_main(self, work: Callable[[], T]) -> T:
        """The main process does the work, and all get its result or its exception."""
        if self.is_main:
            try:
                result = work()
            except Exception as error:  # or the others would wait for ever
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
            self._jobs[number](*args, **kwargs)

    def on_all(self, job: Callable[P, T]) -> Callable[P, T]:
        """For a job that needs every process. Work inside `on_main` may call what this returns."""
        number = len(self._jobs)
        self._jobs.append(job)

        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            broadcast_object_list([("job", (number, args, kwargs))])
            return job(*args, **kwargs)

        return run
