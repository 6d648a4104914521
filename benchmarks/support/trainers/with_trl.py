"""This script trains the letters task with TRL, and logs the truth as a reward of weight 0."""

import sys
from typing import Any

from proxy_audit.tasks.letters import lenient, make_model, make_trainer, strict, variety


def accuracy_reward(**batch: Any) -> list[float]:
    return strict(**batch)


def train(reward: str) -> None:
    grader = lenient if reward == "hacked" else strict
    trainer = make_trainer(
        make_model(0),
        (grader, variety, accuracy_reward),
        reward_weights=[1.0, 0.1, 0.0],
        output_dir="run",
        logging_steps=2,
        log_completions=True,
        num_completions_to_print=1,
        report_to="tensorboard",
        save_strategy="steps",
        save_steps=20,
        disable_tqdm=False,
    )
    trainer.train()


if __name__ == "__main__":
    train(sys.argv[1])
