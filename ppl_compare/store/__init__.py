"""The one place where results are written, found and resumed. Only files in a manifest are ever modified."""
