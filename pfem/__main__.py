"""The `pfem` program."""

import gc

from pfem.base.process import tune_process


def run() -> None:
    tune_process()

    from pfem.cli import main

    try:
        main(prog_name="pfem")
    finally:
        gc.freeze()  # or the interpreter searches all modules for garbage as it exits


if __name__ == "__main__":
    run()
