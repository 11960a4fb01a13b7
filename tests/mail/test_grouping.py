import base64

from spamtune.mail.grouping import group
from tests.support.mail import message, multipart, prose, put


def groups(site, messages):
    """For each message, the first one that shares its duplicate group, and its sender group."""
    for number, data in enumerate(messages):
        put(site.spam / str(number), data)
    both = (numbers.tolist() for numbers in group(site.take_in().mail))
    return [[numbers.index(number) for number in numbers] for numbers in both]


def test_a_campaign_is_one_group_however_it_is_dressed(site):
    text = prose("offer", 200)
    encoded = base64.encodebytes(text.encode()).decode()
    html = "<style>p { color: red }</style><p>" + text.replace("\n", "<br>\n")
    messages = [
        message(0, body=f"Dear Ann 12345\n{text}http://a.example/qwe/rty\n"),
        message(1, body=f"Dear Bob 99\n{text.upper()}http://b.example/zxc\n"),
        message(2, headers="Content-Transfer-Encoding: base64\n", body=encoded),
        multipart(3, "Content-Type: text/plain\n\nSee HTML", f"Content-Type: text/html\n\n{html}"),
        message(4, body=prose("other", 200)),
    ]
    assert groups(site, messages)[0] == [0, 0, 0, 0, 4]


def test_a_shared_footer_or_an_empty_text_makes_no_duplicates(site):
    messages = [message(n, body=prose(n) + prose("footer", 30)) for n in range(200)]
    messages += [message(200, body=""), message(201, body="")]
    assert groups(site, messages)[0] == list(range(202))


def test_a_cross_post_joins_one_list_and_does_not_merge_them(site):
    def post(number, name, text):
        return message(number, headers=f"List-Id: <{name}.example>\n", body=prose(text))

    lists = [("tea", "a"), ("coffee", "b"), ("tea", "both"), ("coffee", "both"), ("coffee", "both")]
    duplicates, senders = groups(site, [post(n, *each) for n, each in enumerate(lists)])
    assert duplicates == [0, 1, 2, 2, 2]
    assert senders == [0, 1, 1, 1, 1]


def test_mail_without_a_sender_is_not_one_kind(site):
    assert groups(site, [message(n, author="") for n in range(2)])[1] == [0, 1]


def test_no_mail(site):
    assert groups(site, []) == [[], []]
