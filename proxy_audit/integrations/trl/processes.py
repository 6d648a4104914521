"""The processes of one training. The main one keeps the audit, and the others follow it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from accelerate.utils import broadcast_object_list, gather_object

T = TypeVar("T")


class Processes:
    """Every process has to call the same methods in the same order, `run_on_all` aside."""

    def __init__(self, accelerator: Any, jobs: Mapping[str, Callable[..., None]]) -> None:
        self.is_main: bool = accelerator.is_main_process
        self.are_several: bool = accelerator.num_processes > 1
        self._jobs = jobs

    def gather(self, rows: list[T]) -> list[T]:
        """Those of all processes, in the order in which TRL gathers the rewards."""
        return gather_object(rows)

    def on_main(self, work: Callable[[], T]) -> T:
        """The main process does the work, and all get its result or its exception."""
        if not self.are_several:
            return work()
        if self.is_main:
            with self._passing_on_errors():
                result = work()
            broadcast_object_list([("result", result)])
            return result
        while True:
            ((kind, content),) = broadcast_object_list([None])
            if kind == "result":
                return content
            if kind == "error":
                raise RuntimeError(f"The audit ended training in the main process: {content}")
            self._jobs[kind](*content)

    def run_on_all(self, job: str, *arguments: Any) -> None:
        """From inside `on_main`, for what needs every process, such as saving sharded weights."""
        broadcast_object_list([(job, arguments)])
        self._jobs[job](*arguments)

    @contextmanager
    def _passing_on_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # or the others would wait for ever
            broadcast_object_list([("error", f"{type(error).__name__}: {error}")])
            raise
