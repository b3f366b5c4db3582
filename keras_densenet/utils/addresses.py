"""Network addresses as users write them."""

from keras_densenet.errors import InputError


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"An address has the form host:port, as in 127.0.0.1:8470, not {address!r}.")
    return host, int(port)
