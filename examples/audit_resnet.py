"""Audits a pretrained ResNet-18 on photographs. Needs: pip install timm scikit-image matplotlib

The weights (timm/resnet18.a1_in1k, by Ross Wightman) are downloaded from huggingface.co. The
photographs ship with scikit-image: a cat by Stefan van der Walt and a cup of coffee by Rachel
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
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    model.eval().to(options.device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [prepare(Image.fromarray(getattr(skimage.data, name)())) for name in PHOTOGRAPHS]
    batch = torch.stack(images).to(options.device)
    with torch.no_grad():
        classes = model(batch).argmax(1)

    report = halfwave.audit(
        model, batch, loss=lambda logits: torch.nn.functional.cross_entropy(logits, classes)
    )
    print(report)
    report.to_json(options.out / "resnet18.json")
    report.plot(options.out / "resnet18.png")
    print(f"Saved resnet18.json and resnet18.png in {options.out}")


if __name__ == "__main__":
    main()
