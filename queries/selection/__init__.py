"""Which tokens a query reads, in which groups, and with which targets."""
