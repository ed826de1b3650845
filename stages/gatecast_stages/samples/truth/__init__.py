"""Readers of labels that are no classes: boxes, masks, target pictures, transcripts and numbers."""
