"""One release begins this training, and a later one resumes it."""


def language_trainer(steps):
    """Return a TRL trainer with a tiny model, because the archive holds several copies."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    from proxy_audit.tasks.letters import WORDS, make_trainer

    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "n_positions": 16, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(**sizes, pad_token_id=0, bos_token_id=1, eos_token_id=1))
    batches = {"per_device_train_batch_size": 16, "num_generations": 4}
    return make_trainer(model, max_steps=steps, save_strategy="steps", save_steps=6, **batches)
