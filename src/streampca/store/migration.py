"""Models of format 1, brought to the present format as they are opened."""

from dataclasses import replace

from streampca.store.bundle import Bundle


def migrated(bundle: Bundle) -> Bundle:
    """`bundle` in the present format. The folder that it came from stays as it is until the model is saved."""
    if bundle.attrs["format"] > 1:
        return bundle
    inputs = [{**segment, "hash_version": 1} for segment in bundle.record["inputs"]]
    return replace(bundle, record={**bundle.record, "inputs": inputs})
