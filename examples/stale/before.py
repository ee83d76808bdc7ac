import functools
import os


@functools.cache
def greeting():
    return "hallo" if os.getenv("APP_LANG") == "de" else "hello"


greeting()
os.environ["APP_LANG"] = "de"
print(greeting())  # hello, which is wrong
