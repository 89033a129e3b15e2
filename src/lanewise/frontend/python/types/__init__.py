"""Views, records, handles and masks, and the types of variables, joins and annotations."""
