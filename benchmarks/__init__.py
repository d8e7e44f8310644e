"""Speed and memory beside peers. Each module has `run() -> Iterator[Result]`."""
