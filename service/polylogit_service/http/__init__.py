"""The service over HTTP: the steps of a request, the FastAPI app, OpenAPI and the console."""
