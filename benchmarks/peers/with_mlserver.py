"""MLServer with onnxruntime, in one process, with its own batching and with its metrics and access log off.

python with_mlserver.py MODEL.onnx PORT GRPC_PORT BATCH_SIZE WAIT_MS
"""

import sys
from pathlib import Path

import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from numeric_model import NumericModel


class Runtime(MLModel):
    async def load(self):
        self._model = NumericModel(sys.argv[1])
        return True

    async def predict(self, payload):
        probabilities = self._model.predict(NumpyCodec.decode_input(payload.inputs[0]))
        output = NumpyCodec.encode_output("probabilities", probabilities)
        return InferenceResponse(model_name=self.name, outputs=[output])


async def serve(file, port, grpc_port, batch_size, wait_ms):
    settings = Settings(
        host="127.0.0.1",
        http_port=port,
        grpc_port=grpc_port,
        parallel_workers=0,
        metrics_endpoint=None,
        debug=False,
    )
    model = ModelSettings(
        name=Path(file).stem,
        implementation=Runtime,
        max_batch_size=batch_size,
        max_batch_time=int(wait_ms) / 1000,
    )
    await MLServer(settings).start([model])


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
