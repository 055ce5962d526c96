"""What Python 3 renamed, under the names that `six` gives it."""

import builtins
import configparser
import http.client as http_client
import queue
import sys
import urllib.error
import urllib.parse
import urllib.request
from functools import reduce as reduce
from io import StringIO as StringIO
from itertools import zip_longest as zip_longest
from shlex import quote
from typing import List

range = xrange = builtins.range
filter, input, map, zip = builtins.filter, builtins.input, builtins.map, builtins.zip
cStringIO, shlex_quote, urllib_parse = StringIO, quote, urllib.parse

# These make `from salt.ext.six.moves.urllib.parse import quote` and the like work.
__path__: List[str] = []
for _name, _module in {
    "builtins": builtins,
    "configparser": configparser,
    "http_client": http_client,
    "queue": queue,
    "urllib": urllib,
    "urllib.error": urllib.error,
    "urllib.parse": urllib.parse,
    "urllib.request": urllib.request,
    "urllib_parse": urllib.parse,
}.items():
    sys.modules[f"{__name__}.{_name}"] = _module
