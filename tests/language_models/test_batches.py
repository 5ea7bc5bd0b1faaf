from popl.language_models.torch_utils import generate_batches


def test_a_few_tokens_of_padding_are_cheaper_than_another_batch():
    lengths = [10, 40, 20, 30]
    assert list(generate_batches(lengths, 1000, 0.1)) == [[1], [3], [2], [0]]
    assert list(generate_batches(lengths, 1000, 0.1, free_padding=30)) == [[1, 3, 2], [0]]
    assert list(generate_batches(lengths, 80, 0.1, free_padding=30)) == [[1, 3], [2, 0]]
