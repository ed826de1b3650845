"""What running a model takes beside its `Runner`, in any format."""
