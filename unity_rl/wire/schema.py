"""Makes protobuf message classes from a short table."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def build_message(messages: Mapping[str, Sequence[str]]) -> Any:
    """The class of the first message. Each field is "number type name"; a star repeats the type."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="table.proto", package="table", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if kind.islower():
                field.type = getattr(kinds, f"TYPE_{kind.rstrip('*').upper()}")
            else:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".table.{kind.rstrip('*')}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"table.{next(iter(messages))}"))
