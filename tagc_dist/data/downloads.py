"""The file of `data.url`, fetched once."""

import hashlib
import logging
import re
import urllib.parse
from typing import Any

from tagc_dist import storage
from tagc_dist.config import DataSettings
from tagc_dist.errors import TagcError

SECONDS_OF_SILENCE = 30

logger = logging.getLogger(__name__)


def given_or_downloaded(data: Any, settings: DataSettings) -> Any:
    if data is not None:
        return data
    if settings.url is None:
        raise TagcError("Give the log with --data, or a config with data.url.")
    import pooch

    folder = storage.cache_folder("downloads") / hashlib.sha256(settings.url.encode()).hexdigest()[:16]
    name = re.sub(r"[^\w.-]|^\.", "-", storage.base_name(urllib.parse.urlsplit(settings.url).path))[-100:] or "log"

    def download(url: str, path: str, keeper: Any) -> None:
        logger.info("Downloading %s to %s. Its publisher's terms apply.", url, folder)
        pooch.HTTPDownloader(timeout=SECONDS_OF_SILENCE)(url, path, keeper)
        with open(path, "rb") as file:
            if re.match(rb"\s*<(!doctype html|html)", file.read(100), re.IGNORECASE):
                raise ValueError("it is a web page, and not a log")

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return pooch.retrieve(settings.url, settings.sha256, name, folder, downloader=download)
    except (OSError, ValueError) as error:
        advice = "You can fetch the file yourself, and give it with --data."
        raise TagcError(f"Cannot download {settings.url}: {str(error).rstrip('.')}. {advice}") from error
