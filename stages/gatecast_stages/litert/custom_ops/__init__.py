"""The custom ops of published files, written as built-in ones."""
