"""Arrays and labelled draws in, answers out. Nothing here knows which model made them."""
