"""The client mod: it answers the coordinator's letters, and has the app train when a round calls for that."""

from functools import partial

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from fl_core.errors import InputError
from fl_core.modules import capture, state_dict
from fl_core.tensorfile import Bytes
from fl_core.weights import Weights
from ledger.flower.desk import Desk, Lesson, Train
from ledger.flower.letters import Letter
from ledger.flower.runtime.envelopes import unwrap, wrap


class MemberContext(Context):
    """What `ledger member join` gives an app, and no other runtime does."""

    desk: Desk


def ledger_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Of what the app's `train` returns, only the weights leave the member. Other functions pass through."""
    if not isinstance(context, MemberContext):
        raise InputError("this app keeps a ledger; start it with `ledger member join NAME --app FOLDER`")
    if message.metadata.message_type.partition(".")[0] == MessageType.TRAIN:
        return answer(message, context.desk, partial(_train, message, context, call_next))
    try:
        if not (reply := call_next(message, context)).has_error():
            return reply
    except Exception as error:  # the app's own code may raise anything, and may quote its data
        context.desk.tell(f"{message.metadata.message_type} failed: {type(error).__name__}: {error}")
    return refusal(message)


def answer(message: Message, desk: Desk, train: Train) -> Message:
    if (letter := unwrap(Letter, message)) is None:
        return refusal(message)
    return Message(wrap(desk.answer(letter, train)), reply_to=message)


def refusal(message: Message) -> Message:
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "refused"), reply_to=message)


def _train(message: Message, context: Context, call_next: ClientAppCallable, lesson: Lesson) -> Bytes:
    """The app sees the message that Flower's FedAvg would have sent."""
    config = ConfigRecord(dict(message.content.config_records.get("config", {})))
    config["server-round"] = lesson.round
    message.content = RecordDict({"arrays": as_arrays(lesson.base, lesson.frozen), "config": config})
    if (reply := call_next(message, context)).has_error():
        raise InputError(str(reply.error.reason))
    state = {
        name: torch.from_numpy(np.array(array.numpy()))
        for record in reply.content.array_records.values()
        for name, array in record.items()
    }
    for spec in lesson.base.layout.tensors:
        if spec.name not in state or state[spec.name].shape != spec.shape:
            raise InputError(f"the app's reply lacks a tensor {spec.name} of shape {spec.shape}")
    return capture(state, lesson.base.layout).data


def as_arrays(model: Weights, frozen: Weights | None) -> ArrayRecord:
    cpu = torch.device("cpu")
    return ArrayRecord(torch_state_dict=state_dict(model, cpu) | (state_dict(frozen, cpu) if frozen else {}))
