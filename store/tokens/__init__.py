"""How the rows of `tokens` relate to words, sentences and users' ids."""
