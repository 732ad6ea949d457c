"""Resumable maps, whose tiles are stored as they finish, and the server's queue of them."""
