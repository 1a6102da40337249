"""A canary's driver that stands for work on a GPU, and reports when that began and ended."""

import time


def run(arguments, reply):
    began = time.time()
    time.sleep(arguments["seconds"])
    reply.fact("span", [began, time.time()])
    return "slept"
