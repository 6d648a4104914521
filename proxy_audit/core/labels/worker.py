"""The judge's own process. It answers each pickled episode with (label, None) or (None, why)."""

import os
import pickle
import signal
import sys


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    questions, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # the judge may print
    sys.path[:] = pickle.load(questions)
    judge = pickle.load(questions)
    pickle.dump((None, None), answers)
    while questions.peek(1):
        pickled = pickle.load(questions)
        try:
            answer: tuple[float | None, str | None] = float(judge(pickle.loads(pickled))), None
        except Exception as error:
            answer = None, f"raised {error!r:.200}"
        pickle.dump(answer, answers)


if __name__ == "__main__":
    serve()
