"""What is kept with a value is never wrong, and never outlives it."""

import weakref

from toolbus.wire.derived import kept_with_value
from toolbus.wire.transcript import UserMessage


@kept_with_value
def repeated(message, times=1):
    return UserMessage(text=message.text * times)


def test_a_result_is_kept_for_the_same_object_and_arguments():
    message = UserMessage(text="a")

    assert repeated(message, times=2) is repeated(message, times=2)
    assert [repeated(message, times=n).text for n in (3, 2)] == ["aaa", "aa"]
    assert repeated(message.model_copy(update={"text": "b"}), times=2).text == "bb"


def test_a_result_goes_with_its_value_whose_address_is_then_used_again():
    results = []
    for number in range(100):
        result = repeated(UserMessage(text=str(number)))
        assert result.text == str(number)
        results.append(weakref.ref(result))
    del result

    assert not any(each() for each in results)
