"""gcp-storage-emulator on a loopback port, with the generations that TensorStore relies on.

From the JSON API's reference: a download names its generation, a failed ifGenerationMatch is 412,
a failed ifGenerationNotMatch is 304, and a missing object has the generation 0.
"""

import sys
from http import HTTPStatus

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects


def with_generations(handler):
    def handle(request, response, storage):
        query = {name: values[0] for name, values in request.query.items()}
        if not (name := request.params.get("object_id") or query.get("name")):
            return handler(request, response, storage)
        try:
            found = storage.get_file_obj(request.params["bucket_name"], name)
            generation = response["x-goog-generation"] = str(found["generation"])
        except NotFound:
            generation = "0"
        if query.get("ifGenerationMatch", generation) != generation:
            response.status = HTTPStatus.PRECONDITION_FAILED
        elif query.get("ifGenerationNotMatch") == generation != "0":
            response.status = HTTPStatus.NOT_MODIFIED
        else:
            handler(request, response, storage)

    return handle


if __name__ == "__main__":
    for _, handlers in server.HANDLERS:
        for method, handler in handlers.items():
            if handler in (objects.get, objects.download, objects.insert, objects.delete):
                handlers[method] = with_generations(handler)
    server.Server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").run()
