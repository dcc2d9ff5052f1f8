import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from clinic.model import make_model
from ledger.flower import ledger_mod  # ledger

app = ClientApp(mods=[ledger_mod])  # ledger


def load(message: Message, context: Context) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    model, data = make_model(), np.load(str(context.node_config["data"]))
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model, torch.tensor(data["x"]), torch.tensor(data["y"])


@app.train()
def train(message: Message, context: Context) -> Message:
    model, x, y = load(message, context)
    optimiser = torch.optim.Adam(model.parameters(), message.content["config"]["lr"])
    for batch in torch.randperm(len(y)).split(16):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(content), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, x, y = load(message, context)
    metrics = {"accuracy": (model(x).argmax(1) == y).float().mean().item(), "num-examples": len(y)}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)
