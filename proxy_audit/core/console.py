"""What an audit prints."""


def say(verbose: int, news: object) -> None:
    if verbose:
        print(f"proxy-audit: {news}", flush=True)
