"""The judge's own process.

For each pickled episode it answers twice: (None, None) once the judge and the episode are loaded,
and then (label, None). If either step raises, (None, why) is its last answer for that episode.
"""

import os
import pickle
import signal
import sys


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    questions = os.fdopen(0, "rb")
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # the judge may print
    sys.path[:], pickled_judge = pickle.load(questions)
    judge = None
    while questions.peek(1):
        pickled_episode = pickle.load(questions)
        try:
            if judge is None:
                judge = pickle.loads(pickled_judge)
            episode = pickle.loads(pickled_episode)
            pickle.dump((None, None), answers)
            answer: tuple[float | None, str | None] = float(judge(episode)), None
        except Exception as error:
            answer = None, f"raised {error!r:.200}"
        pickle.dump(answer, answers)


if __name__ == "__main__":
    serve()
