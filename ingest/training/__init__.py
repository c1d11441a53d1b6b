"""Training small recurrent networks on a corpus."""
