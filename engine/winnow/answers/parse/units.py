"""Units and the other words that may follow a number."""

import re
from collections.abc import Sequence

# The first spelling of each stands for the rest. A plural in -s needs no entry.
_TABLE = """
    mm millimeter millimetre 毫米 | cm centimeter centimetre 厘米 | dm decimeter decimetre 分米
    m meter metre 米 | km kilometer kilometre 千米 公里 | nm nanometer nanometre 纳米
    micron micrometer micrometre 微米 | in inch inches 英寸 | ft foot feet 英尺 | yd yard
    mi mile 英里 | nautical 海里 | lightyear 光年 | acre 英亩 | hectare ha 公顷 | 亩
    mg milligram 毫克 | g gm gram 克 | kg kilogram kilo 千克 公斤 | ton tonne 吨 | 斤 | microgram
    lb 磅 | pound | oz ounce | ml milliliter millilitre 毫升 | l liter litre 升
    cl centiliter centilitre | dl deciliter decilitre | kl kiloliter kilolitre
    gal gallon | qt quart | pint | cup | tsp teaspoon | tbsp tablespoon
    ms millisecond 毫秒 | s sec second 秒 秒钟 | min minute 分钟 | h hr hour 小时 个小时 时 | day 天
    week wk 周 星期 | month 个月 | year yr 年 岁 | fortnight | decade | century centuries
    microsecond | nanosecond | $ dollar usd buck 美元 | cent ¢ 美分 | € euro eur 欧元
    £ gbp 英镑 | pence | ¥ yuan rmb yen 元 块钱 | ₹ rupee | 角 | peso | franc
    ° degree deg 度 | rad radian 弧度 | celsius centigrade 摄氏度 | fahrenheit 华氏度 | kelvin
    % percent pct | n newton 牛 | kn kilonewton | j joule 焦 | kj kilojoule | mj | ev | kwh
    w watt 瓦 | kw kilowatt 千瓦 | mw | v volt 伏 | kv | mv | amp ampere 安培 | ohm
    hz hertz | khz kilohertz | mhz megahertz | ghz gigahertz | pa pascal | kpa | mpa | atm | psi
    mol mole | cal calorie | kcal | byte | kb kilobyte | mb megabyte | gb gigabyte | tb terabyte
    mph | kph kmph kmh | knot | rpm | unit 单位 | increase | decrease | profit gain | loss
    north | south | east | west | clockwise | counterclockwise anticlockwise
"""
_UNITS = {
    spelling: group.split()[0] for group in re.split(r"[|\n]", _TABLE) for spelling in group.split()
} | {"mph": "mi / h", "kph": "km / h", "kmph": "km / h", "kmh": "km / h", "cc": "cm 3"}
_POWERS_BEFORE = {"square": "2", "sq": "2", "平方": "2", "cubic": "3", "cu": "3", "立方": "3"}
_POWERS_AFTER = {"squared": "2", "cubed": "3", "2": "2", "3": "3"}
_PER = {"/", "per", "每"}
_LENGTHS = ("mm", "cm", "m", "km", "in", "ft", "yd", "mi")
_TIMES = ("s", "min", "h", "day", "week", "month", "year")
_PADDING = ("more", "whole", "full", "extra", "additional", "total", "metric", "us", "fluid")
CURRENCIES = ("$", "€", "£", "¥", "₹")
_HEAT = {"c": "celsius", "f": "fahrenheit"}
SCALES = {
    "dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6,
    "crore": 10**7, "billion": 10**9, "trillion": 10**12,
    "百": 100, "千": 10**3, "万": 10**4, "百万": 10**6, "千万": 10**7, "亿": 10**8,
}  # fmt: skip
SCALE = re.compile(rf"({'|'.join(sorted(SCALES, key=len)[::-1])})s?(?![a-z米克瓦])", re.IGNORECASE)
# After a number these change its value or take it back, so they cannot be dropped as a label.
CHANGES_VALUE = re.compile(
    r"plus|minus|divided|multiplied|over|squared|cubed|factorial|root|power|raised|halved|doubled"
    r"|half|halves|thirds?|(four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths?|than|below"
    r"|(eleven|twelf|\w+teen|\w+tie|million)ths|tripled|mil|mill[oóa]\w+|mil\w+en|mio|grand|"
    r"[xyz]{2,3}"
    r"|least|most|or|not|no|maybe|perhaps|wrong|incorrect|false|mod|modulo|choose|repeating"
    r"|recurring|tens|k|bn|gross|(quadr|quint|z)illions?|\w+illionths?|myriads?|scores?|negated|reversed|if|unless|when|otherwise|except"
    r"|以上|以下|多|半|分之|次方|或|不|倒数|相反数|的|乘|除"
)
# Single letters that are units, not variables, when a space sets them off from a number.
LETTER_UNITS = frozenset("mgshLNJWV")
_CHINESE = re.compile(
    "|".join(
        sorted(
            (w for w in [*_UNITS, *_POWERS_BEFORE, *_PER, *SCALES] if not w.isascii()),
            key=len,
            reverse=True,
        )
    )
    + "|以上|以下|分之|次方|倒数|相反数|或者|."
)


def unit_named(word: str) -> str | None:
    word = word.lower()
    plural = word[2:].endswith("s") and word != "has"
    return _UNITS.get(word) or (_UNITS.get(word[:-1]) if plural else None)


def is_unit_word(word: str) -> bool:
    return unit_named(word) is not None or word.lower() in _POWERS_BEFORE or word in _PER


def split_chinese(run: str) -> list[str]:
    return _CHINESE.findall(run)


def read_unit(words: Sequence[str]) -> str | None:
    """One spelling for the unit that the words start with, or None for a label such as "ways"."""
    parts: list[str] = []
    power: list[str] = []
    for word in re.sub(
        "(?<=light) (?=year)|(?<=per) (?=cent$)", "", " ".join(words).lower()
    ).split():
        if word in _PADDING:
            continue
        if parts == ["°"] and (word in _HEAT or unit_named(word) in _HEAT.values()):
            parts = [_HEAT.get(word) or str(unit_named(word))]
        elif word in _POWERS_BEFORE:
            power = [_POWERS_BEFORE[word]]
        elif word in _POWERS_AFTER and parts:
            parts.append(_POWERS_AFTER[word])
        elif word in (*_PER, "a", "an") and parts:
            parts.append("/")
        elif (name := unit_named(word)) and (not parts or parts[-1] in ("/", "n") or name[3:]):
            parts += [name, *power] if parts[-1:] != [name] else []
            power = []
        else:
            break
    return " ".join(parts).removesuffix(" /") or None


def units_agree(first: str, second: str) -> bool:
    """True also when one says less than the other: degrees, and degrees Celsius."""
    short, long = sorted((first, second), key=len)
    if short == "°" and long in _HEAT.values():
        return True
    if "unit" in (short[:4], long[:4]):  # "square units" says only what kind of measure it is
        return short.split()[1:] == long.split()[1:] or "unit" in (short, long)
    if long == "pound" and short in ("lb", "£"):
        return True
    if long.startswith(short + " /"):  # $5 may be a wage, but a distance is not a speed
        return short in CURRENCIES or (long.split()[-1] in _TIMES and short not in _LENGTHS)
    if long == "n m":
        return short == long
    return short == long or (long.startswith(short + " ") and not long[len(short) + 1].isdigit())
