"""The pages for people: the console at `/`, and the API's documentation at `/docs`."""
