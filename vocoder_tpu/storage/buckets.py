"""The filesystem behind this package's gs:// paths."""

from typing import Any

from gcsfs.core import GCSFileSystem

from vocoder_tpu.base.errors import BucketFailure
from vocoder_tpu.base.progress import PROGRESS

LISTING = "b/{}/o"  # The path of the request that lists a bucket.


class Buckets(GCSFileSystem):
    """gcsfs, remembering nothing, and never taking a failed request for a missing file."""

    def __init__(self, **options: Any) -> None:
        # A remembered listing would hide what TensorStore and other hosts have written since.
        super().__init__(**options | {"use_listings_cache": False})

    async def _call(self, method: str, path: str, *args: str, **options: Any) -> Any:
        PROGRESS.advance()
        try:
            return await super()._call(method, path, *args, **options)
        except FileNotFoundError:
            if path == LISTING:
                raise BucketFailure(
                    f"There is no bucket gs://{args[0]}. Check its name, or create it."
                ) from None
            raise
        except Exception as error:
            if path.startswith("b/") and not args:
                # Not every role may describe a bucket. On an OSError, gcsfs lists it instead.
                raise OSError(path) from error
            bucket = args[0] if args else path.partition("/b/")[2].partition("/")[0]
            raise failure(bucket, error) from error

    async def _get_file_request(self, rpath: str, *args: Any, **options: Any) -> Any:
        try:
            return await super()._get_file_request(rpath, *args, **options)
        except FileNotFoundError:
            raise
        except Exception as error:
            raise failure(self._strip_protocol(rpath), error) from error


def failure(place: str, error: Exception) -> BucketFailure:
    cause = " ".join(str(error).split())[:300] or type(error).__name__
    if getattr(error, "code", None) == 401 or cause.startswith("Forbidden"):
        way_out = (
            "Check the name, and that this account has the role Storage Object Admin. Outside "
            "Google Cloud, run `gcloud auth application-default login`."
        )
    else:
        way_out = "Check the network and the disk, then run the same command again."
    return BucketFailure(f"A request to gs://{place} failed ({cause}). {way_out}")
