"""The images in a message, for a browser to show."""

from base64 import b64decode
from collections.abc import Iterator
from typing import NamedTuple

from foldline.engines.core.message import Message
from foldline.proxy.errors import ProxyError
from foldline.proxy.wire.content import IMAGES
from foldline.proxy.wire.values import Json, load_object, mapping, string

# No SVG, which can hold a script.
SHOWN_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
ARGUMENTS = ("input", "args")  # what a call holds is no image, whatever it looks like


class Image(NamedTuple):
    media_type: str
    base64: str  # empty for one that is only linked to
    link: str = ""

    @property
    def can_be_shown(self) -> bool:
        return bool(self.base64) and self.media_type in SHOWN_TYPES


def images_in(message: Message) -> list[Image]:
    if not any(part.kind == "image" for part in message.parts):
        return []
    return list(_images(load_object(message.raw)))


def decoded_image(message: Message, number: int) -> tuple[str, bytes]:
    """The media type and bytes of a message's image, counted from 1."""
    for image in images_in(message)[number - 1 : number]:
        if image.can_be_shown:
            try:
                return image.media_type, b64decode(image.base64 + "==", altchars=b"-_")
            except ValueError:
                break
    raise ProxyError(404, "no_image", "That message holds no such image that a browser can show.")


def _images(value: object) -> Iterator[Image]:
    if isinstance(value, list):
        for inner in value:
            yield from _images(inner)
    elif isinstance(value, dict):
        if image := _image(value):
            yield image
        else:
            yield from _images([inner for name, inner in value.items() if name not in ARGUMENTS])


def _image(item: Json) -> Image | None:
    media_type = string(item.get("mimeType") or item.get("mime_type"))
    if media_type.startswith("image/"):
        return Image(media_type, string(item.get("data")), string(item.get("fileUri")))
    if item.get("type") not in IMAGES:
        return None
    source = mapping(item.get("source") or item.get("image_url"))
    if "data" in source:
        return Image(string(source.get("media_type")), string(source["data"]))
    url = string(source.get("url") or item.get("image_url"))
    heading, is_inline, data = url.partition(";base64,")
    return Image(heading.removeprefix("data:"), data) if is_inline else Image("", "", url)
