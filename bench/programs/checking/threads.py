"""Threads that do the same varied work for some seconds, and have to get the same result each time."""

import decimal
import json
import pickle
import re
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

SECONDS = 10


def work() -> int:
    table = {
        f"key {number}": [number / 7, str(decimal.Decimal(number).sqrt())]
        for number in range(200)
    }
    text = json.dumps(pickle.loads(pickle.dumps(table)), sort_keys=True)
    try:
        int(text)
    except ValueError:
        text += repr(
            eval("sorted(set(re.findall('[0-9]{3}', text)))", {"re": re, "text": text})
        )
    return zlib.crc32(zlib.compress(text.encode()))


def is_always(right: int) -> bool:
    end, is_right = time.monotonic() + SECONDS, True
    while time.monotonic() < end:
        is_right &= work() == right
    return is_right


with ThreadPoolExecutor(3) as threads:
    print("ok" if all(threads.map(is_always, [work()] * 3)) else "wrong")
