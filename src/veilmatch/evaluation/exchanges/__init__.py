"""`audit --protocol`: real exchanges through real services, and what each party can tell from its part in them."""
