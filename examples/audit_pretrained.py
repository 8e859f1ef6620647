"""Audits a pretrained network on photographs. Needs: pip install timm scikit-image matplotlib

The weights are downloaded from huggingface.co. The default, resnet18.a1_in1k, is by Ross Wightman,
and convnext_tiny.fb_in1k by Liu et al. at Meta.
The photographs ship with scikit-image: a cat by Stefan van der Walt and a cup of coffee by Rachel
Michetti (both CC0), and an astronaut by NASA and a rocket by SpaceX (both public domain).
"""

import argparse
from pathlib import Path

import skimage.data
import timm
import torch
from PIL import Image

import halfwave

PHOTOGRAPHS = ("chelsea", "coffee", "astronaut", "rocket")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", type=Path, default=Path("build/audit"), help="a folder")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="of timm's")
    parser.add_argument("--layers", nargs="+", help="names or globs; default: all")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    model = timm.create_model(f"hf-hub:timm/{options.model}", pretrained=True)
    model.eval().to(options.device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [prepare(Image.fromarray(getattr(skimage.data, name)())) for name in PHOTOGRAPHS]
    batch = torch.stack(images).to(options.device)
    with torch.no_grad():
        classes = model(batch).argmax(1)

    report = halfwave.audit(
        model,
        batch,
        loss=lambda logits: torch.nn.functional.cross_entropy(logits, classes),
        layers=options.layers,
    )
    print(report)
    name = options.model.partition(".")[0]
    report.to_json(options.out / f"{name}.json")
    report.plot(options.out / f"{name}.png")
    print(f"Saved {name}.json and {name}.png in {options.out}")


if __name__ == "__main__":
    main()
