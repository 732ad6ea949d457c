from concurrent.futures import ThreadPoolExecutor

from masksdm.common.concurrency import map_with_prefetch


def test_results_are_in_order_and_only_prefetch_count_items_are_consumed_ahead():
    items = iter(range(10))
    with ThreadPoolExecutor(2) as executor:
        results = map_with_prefetch(executor, lambda item: item**2, items, 3)
        assert next(results) == 0
        assert list(items) == [3, 4, 5, 6, 7, 8, 9]
        assert list(results) == [1, 4]
