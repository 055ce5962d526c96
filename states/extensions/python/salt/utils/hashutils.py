"""Digests and Base64."""

import base64
import hashlib
import hmac
from typing import Callable, Union

from salt.utils.stringutils import to_bytes


def _digest_by(form: str) -> Callable[[Union[str, bytes]], str]:
    return lambda instr: hashlib.new(form, to_bytes(instr)).hexdigest()


md5_digest, sha1_digest, sha256_digest, sha512_digest = map(_digest_by, ("md5", "sha1", "sha256", "sha512"))


def base64_b64encode(instr: Union[str, bytes]) -> str:
    return base64.b64encode(to_bytes(instr)).decode()


def base64_encodestring(instr: Union[str, bytes]) -> str:
    return base64.encodebytes(to_bytes(instr)).decode()


def base64_b64decode(instr: Union[str, bytes]) -> Union[str, bytes]:
    """Text if the content is UTF-8, and otherwise bytes."""
    content = base64.b64decode(instr)
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


base64_decodestring = base64_b64decode


def hmac_compute(string: Union[str, bytes], shared_secret: Union[str, bytes]) -> str:
    return hmac.new(to_bytes(shared_secret), to_bytes(string), "sha256").hexdigest()


def get_hash(path: str, form: str = "sha256", chunk_size: int = 65536) -> str:
    digest = hashlib.new(form)
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(chunk_size), b""):
            digest.update(chunk)
    return digest.hexdigest()
