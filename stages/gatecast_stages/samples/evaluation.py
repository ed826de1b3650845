"""Lists evaluation data with its labels, of whichever kind they are."""

import os
from dataclasses import replace
from pathlib import Path

from gatecast_stages.errors import InputError, reading
from gatecast_stages.messages.metrics import Truth, TruthKind
from gatecast_stages.samples.listing import Listing, is_manifest, list_data
from gatecast_stages.samples.truth.coco import Coco
from gatecast_stages.samples.truth.columns import column_truth
from gatecast_stages.samples.truth.folders import folder_truth, paired_folders, yolo_folders


def list_evaluation(path: Path, labels: Path | None, wanted: TruthKind | None) -> Listing:
    """`labels` is `data.truth`, and `wanted` is the kind that a named metric needs."""
    with reading(path):
        if labels:
            return _with_labels_from(labels, path)
        pair = paired_folders(path) if path.is_dir() else None
        if pair:
            return _with_labels_from(pair[1], pair[0], whole=True)
        if is_manifest(path) and Coco.read(path):
            return _with_labels_from(path, path)
        if is_manifest(path) and (truth := column_truth(path, wanted)):
            return replace(list_data(path), truth=truth)
        listing = list_data(path, labels=True)
        if listing.kind == "images" and (not listing.labelled or _has_no_classes(listing)):
            found = _nearby(path, [row.path for row in listing.rows])
            return replace(list_data(path), truth=found) if found else listing
        return listing


def _with_labels_from(labels: Path, path: Path, whole: bool = False) -> Listing:
    listing = list_data(path)
    samples = [row.path for row in listing.rows]
    if listing.kind != "images":
        raise InputError(f"{labels} can label only pictures, and {path} holds {listing.kind}")
    if labels.is_dir():
        root = path if path.is_dir() else Path(os.path.commonpath(map(os.path.dirname, samples)))
        return replace(listing, truth=folder_truth(samples, root, labels, whole))
    if not (coco := Coco.read(labels)):
        raise InputError(f"{labels} is neither a folder nor a COCO JSON file with `images`")
    return replace(listing, truth=coco.truth(labels, samples))


def _has_no_classes(listing: Listing) -> bool:
    """Whether its only labels are folders that hold all the pictures, or a split of them."""
    names = {row.label for row in listing.rows}
    return listing.by_folder and (len(names) == 1 or names <= {"train", "val", "valid", "test"})


def _nearby(path: Path, samples: list[str]) -> Truth | None:
    """Finds the labels that a data set keeps by its pictures."""
    if pair := yolo_folders(samples[0]):
        return folder_truth(samples, *pair)
    files = sorted([*path.glob("[!.]*.json"), *path.glob("annotations/[!.]*.json")])
    found = [(file, coco) for file in files if (coco := Coco.read(file)) and coco.annotations]
    if found[1:]:
        raise InputError(f"{found[0][0]} and {found[1][0]} both hold boxes. Name one `data.truth`")
    return found[0][1].truth(found[0][0], samples) if found else None
